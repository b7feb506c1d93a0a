SELECT count(*) AS pairs FROM (SELECT DISTINCT user_id, product_id FROM events) pairs;
