SELECT o_orderpriority, o_orderstatus, count(DISTINCT o_custkey) AS customers, count(*) AS orders
FROM orders WHERE o_orderdate >= DATE '1995-01-01'
GROUP BY ROLLUP (o_orderpriority, o_orderstatus) ORDER BY 1 NULLS LAST, 2 NULLS LAST;
