SELECT plan, count(*) AS users FROM users u
WHERE NOT EXISTS (SELECT 1 FROM events e WHERE e.user_id = u.user_id AND kind = 'purchase')
GROUP BY plan ORDER BY plan;
