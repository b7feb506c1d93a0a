SELECT count(*) AS users, sum(purchases) AS purchases, avg(spent) AS spent, avg(spread) AS spread
FROM (
  SELECT count(*) FILTER (WHERE kind = 'purchase') AS purchases, sum(CASE WHEN device = 'phone' THEN amount END) AS spent,
    stddev(latency) AS spread
  FROM events GROUP BY user_id
) features;
