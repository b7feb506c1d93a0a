WITH returns AS (
  SELECT s_nationkey AS nation, l_suppkey AS supplier, sum(l_quantity) AS returned
  FROM lineitem JOIN supplier ON l_suppkey = s_suppkey WHERE l_returnflag = 'R' GROUP BY 1, 2
)
SELECT nation, count(*) AS suppliers FROM returns own
WHERE returned > (SELECT avg(returned) * 1.2 FROM returns other WHERE other.nation = own.nation)
GROUP BY nation ORDER BY nation;
