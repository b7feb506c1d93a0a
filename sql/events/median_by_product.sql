SELECT avg(middle) AS middle FROM (SELECT median(latency) AS middle FROM events GROUP BY product_id) products;
