SELECT country, place, event_id
FROM (SELECT country, event_id, rank() OVER (PARTITION BY country ORDER BY latency DESC) AS place FROM events) ranked
WHERE place <= 5 ORDER BY country, place, event_id;
