WITH monthly AS (
  SELECT p_brand, CAST(date_trunc('month', l_shipdate) AS DATE) AS month, sum(l_extendedprice) AS sales
  FROM lineitem JOIN part ON l_partkey = p_partkey WHERE l_shipdate >= DATE '1997-01-01' GROUP BY 1, 2
), ranked AS (
  SELECT *, rank() OVER (PARTITION BY p_brand ORDER BY month) AS number FROM monthly
)
SELECT own.p_brand, own.month, own.sales - earlier.sales AS rise, later.sales - own.sales AS next_rise
FROM ranked own
JOIN ranked earlier ON earlier.p_brand = own.p_brand AND earlier.number = own.number - 1
JOIN ranked later ON later.p_brand = own.p_brand AND later.number = own.number + 1
ORDER BY 1, 2;
