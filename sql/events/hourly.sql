SELECT extract(hour FROM ts) AS hour, kind, count(*) AS events, avg(ln(1 + latency)) AS latency
FROM events GROUP BY 1, 2 ORDER BY 1, 2;
