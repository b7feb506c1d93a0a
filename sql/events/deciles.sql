SELECT decile, min(latency) AS least, count(*) AS events
FROM (SELECT latency, ntile(10) OVER (PARTITION BY device ORDER BY latency) AS decile FROM events WHERE kind <> 'view') ranked
GROUP BY decile ORDER BY decile;
