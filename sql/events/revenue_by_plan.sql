SELECT plan, age, count(*) AS events, sum(amount) AS revenue
FROM events JOIN users USING (user_id) GROUP BY plan, age ORDER BY plan, age;
