SELECT url, count(*) AS views, avg(latency) AS latency FROM events GROUP BY url ORDER BY views DESC, url LIMIT 20;
