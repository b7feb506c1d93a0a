-- Millions of groups, with sparse ids.
SELECT count(*) AS sessions, avg(events) AS events, avg(spent) AS spent, max(last) AS last
FROM (SELECT count(*) AS events, sum(amount) AS spent, max(event_id) AS last FROM events GROUP BY session_id) sessions;
