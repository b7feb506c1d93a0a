SELECT country, count(*) AS outliers
FROM (SELECT country, (latency - avg(latency) OVER w) / stddev(latency) OVER w AS z FROM events WINDOW w AS (PARTITION BY country, kind)) scored
WHERE z > 3 GROUP BY country ORDER BY country;
