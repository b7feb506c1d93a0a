-- A sort on numbers, of which only the end is shown.
SELECT event_id, amount FROM events WHERE device = 'tablet' ORDER BY amount DESC NULLS LAST, event_id OFFSET 3170000 LIMIT 20;
