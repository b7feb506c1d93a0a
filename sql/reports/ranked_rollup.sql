SELECT * FROM (
  SELECT p_mfgr, p_brand, p_type, sales, rank() OVER (PARTITION BY p_mfgr ORDER BY sales DESC) AS place
  FROM (
    SELECT p_mfgr, p_brand, p_type, sum(l_extendedprice * (1 - l_discount)) AS sales
    FROM lineitem JOIN part ON l_partkey = p_partkey WHERE l_shipdate BETWEEN DATE '1994-01-01' AND DATE '1994-12-31'
    GROUP BY ROLLUP (p_mfgr, p_brand, p_type)
  ) totals
) ranked WHERE place <= 10 ORDER BY p_mfgr NULLS LAST, place;
