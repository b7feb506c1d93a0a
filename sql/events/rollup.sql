SELECT country, device, kind, count(*) AS events, sum(amount) AS revenue
FROM events GROUP BY ROLLUP (country, device, kind) ORDER BY 1 NULLS LAST, 2 NULLS LAST, 3 NULLS LAST;
