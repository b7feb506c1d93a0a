-- The top rows, with all of their columns.
SELECT * FROM events ORDER BY latency DESC, event_id LIMIT 100;
