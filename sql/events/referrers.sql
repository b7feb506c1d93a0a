-- Functions of a column that has few values.
SELECT upper(regexp_replace(referrer, '^https://www\.([^/]+)/.*$', '\1')) AS site, count(*) AS events
FROM events WHERE referrer IS NOT NULL GROUP BY 1 ORDER BY events DESC, site LIMIT 20;
