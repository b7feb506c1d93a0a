SELECT kind, next, count(*) AS steps
FROM (SELECT kind, lead(kind) OVER (PARTITION BY session_id ORDER BY event_id) AS next FROM events) steps
GROUP BY kind, next ORDER BY kind, next NULLS LAST;
