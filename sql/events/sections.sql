SELECT split_part(url, '/', 4) AS section, count(*) AS events, avg(length(url)) AS letters
FROM events WHERE url LIKE '%item=1%' GROUP BY 1 ORDER BY 1;
