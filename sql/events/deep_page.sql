-- A sort on text, with a large OFFSET.
SELECT url, event_id FROM events ORDER BY url, event_id LIMIT 10 OFFSET 5000000;
