SELECT CAST(ts AS DATE) AS day, device, kind, avg(latency) AS latency, max(amount) AS largest
FROM events GROUP BY CUBE (CAST(ts AS DATE), device, kind) ORDER BY 1 NULLS LAST, 2 NULLS LAST, 3 NULLS LAST;
