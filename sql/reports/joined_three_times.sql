-- A CTE with no grouping of its own.
WITH sold AS (
  SELECT p_container, p_size, l_quantity FROM lineitem JOIN part ON l_partkey = p_partkey WHERE p_brand = 'Brand#12' AND l_shipmode = 'AIR'
)
SELECT p_container, p_size, sum(l_quantity) AS quantity FROM sold GROUP BY 1, 2
UNION ALL SELECT p_container, NULL, sum(l_quantity) FROM sold GROUP BY 1
UNION ALL SELECT NULL, NULL, sum(l_quantity) FROM sold
ORDER BY 1 NULLS LAST, 2 NULLS LAST;
