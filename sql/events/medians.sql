SELECT country, median(latency) AS middle, quantile_cont(amount, 0.9) AS high FROM events GROUP BY country ORDER BY country;
