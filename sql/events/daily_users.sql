SELECT CAST(ts AS DATE) AS day, count(DISTINCT user_id) AS users, count(*) AS events FROM events GROUP BY 1 ORDER BY 1;
