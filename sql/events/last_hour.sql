SELECT max(recent) AS busiest, sum(recent) AS pairs
FROM (
  SELECT count(*) OVER (PARTITION BY user_id ORDER BY ts RANGE BETWEEN INTERVAL '1 hour' PRECEDING AND CURRENT ROW) AS recent
  FROM events WHERE device = 'phone'
) counted;
