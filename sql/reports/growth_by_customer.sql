-- One CTE, read once for each year.
WITH yearly AS (
  SELECT c_name, c_phone, extract(year FROM o_orderdate) AS year, sum(o_totalprice) AS spent
  FROM orders JOIN customer ON o_custkey = c_custkey GROUP BY 1, 2, 3
)
SELECT a.c_name, a.c_phone, c.spent
FROM yearly a JOIN yearly b USING (c_name) JOIN yearly c USING (c_name)
WHERE a.year = 1995 AND b.year = 1996 AND c.year = 1997 AND b.spent > 2 * a.spent AND c.spent > 2 * b.spent
ORDER BY c.spent DESC, a.c_name LIMIT 100;
