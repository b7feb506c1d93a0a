-- A range of times beside an equal key that has few values.
SELECT campaign_id, count(*) AS seen
FROM events e JOIN campaigns c ON e.country = c.country AND ts BETWEEN starts AND ends
GROUP BY campaign_id ORDER BY campaign_id;
