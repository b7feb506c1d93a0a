-- A join on a range of times, with no equal keys.
SELECT campaign_id, count(*) AS purchases, sum(amount) AS revenue
FROM events JOIN campaigns ON ts >= starts AND ts < ends
WHERE kind = 'purchase'
GROUP BY campaign_id ORDER BY campaign_id;
