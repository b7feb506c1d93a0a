-- A CTE that is read three times.
WITH totals AS (SELECT user_id, count(*) AS events, max(amount) AS largest FROM events GROUP BY user_id)
SELECT (SELECT count(*) FROM totals WHERE events > 20) AS busy, (SELECT avg(largest) FROM totals) AS largest, count(*) AS users
FROM totals JOIN users USING (user_id) WHERE plan = 'team';
