-- A visit ends after half an hour with no event.
WITH gaps AS (
  SELECT user_id, ts, event_id,
    CASE WHEN lag(ts) OVER (PARTITION BY user_id ORDER BY ts, event_id) >= ts - INTERVAL '30 minutes' THEN 0 ELSE 1 END AS is_new
  FROM events
), visits AS (
  SELECT user_id, sum(is_new) OVER (PARTITION BY user_id ORDER BY ts, event_id) AS visit FROM gaps
)
SELECT count(*) AS visits, max(events) AS longest
FROM (SELECT count(*) AS events FROM visits GROUP BY user_id, visit) counted;
