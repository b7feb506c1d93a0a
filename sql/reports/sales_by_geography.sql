SELECT r_name, n_name, c_mktsegment, count(*) AS orders, sum(o_totalprice) AS sales, avg(o_totalprice) AS mean
FROM orders JOIN customer ON o_custkey = c_custkey JOIN nation ON c_nationkey = n_nationkey JOIN region ON n_regionkey = r_regionkey
GROUP BY ROLLUP (r_name, n_name, c_mktsegment) ORDER BY 1 NULLS LAST, 2 NULLS LAST, 3 NULLS LAST;
