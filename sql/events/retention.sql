WITH weeks AS (SELECT DISTINCT user_id, date_trunc('week', ts) AS week FROM events WHERE kind = 'search')
SELECT CAST(a.week AS DATE) AS week, count(*) AS active, count(b.user_id) AS returned
FROM weeks a LEFT JOIN weeks b ON a.user_id = b.user_id AND b.week = a.week + INTERVAL '7 days'
GROUP BY 1 ORDER BY 1;
