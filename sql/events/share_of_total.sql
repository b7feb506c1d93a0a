SELECT device, avg(share) AS share
FROM (SELECT device, amount / sum(amount) OVER (PARTITION BY user_id) AS share FROM events) shares
GROUP BY device ORDER BY device;
