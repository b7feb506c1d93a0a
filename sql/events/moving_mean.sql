SELECT sum(mean) AS means, sum(most) AS maxima
FROM (
  SELECT avg(latency) OVER w AS mean, max(amount) OVER w AS most FROM events
  WINDOW w AS (PARTITION BY product_id ORDER BY event_id ROWS BETWEEN 9 PRECEDING AND CURRENT ROW)
) moving;
