SELECT kind, count(*) AS users, sum(length(url)) AS letters
FROM (SELECT *, row_number() OVER (PARTITION BY user_id ORDER BY ts DESC, event_id) AS age FROM events) newest
WHERE age = 1 GROUP BY kind ORDER BY kind;
