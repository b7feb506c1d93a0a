SELECT count(*) AS kept, sum(latency) AS latency
FROM (SELECT latency, row_number() OVER (PARTITION BY user_id ORDER BY latency DESC) AS place FROM events) ranked
WHERE place <= 3;
