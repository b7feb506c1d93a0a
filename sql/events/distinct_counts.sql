SELECT device, count(DISTINCT user_id) AS users, count(DISTINCT url) AS pages, avg(latency) AS latency
FROM events GROUP BY device ORDER BY device;
