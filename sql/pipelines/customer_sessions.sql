-- Treats each item shipped as an event. It keeps a customer's largest event of each day, starts a session after 30 quiet
-- days, and writes one row of features for each customer. It reads the TPC-H tables in --data.
COPY (
    WITH events AS (
        SELECT o_custkey AS customer, l_shipdate AS day, l_extendedprice AS amount, lower(l_shipmode) AS channel
        FROM lineitem JOIN orders ON o_orderkey = l_orderkey
        QUALIFY row_number() OVER (PARTITION BY o_custkey, l_shipdate ORDER BY l_extendedprice DESC, l_orderkey, l_linenumber) = 1
    ), marked AS (
        SELECT *, CASE WHEN day - lag(day) OVER (PARTITION BY customer ORDER BY day) <= 30 THEN 0 ELSE 1 END AS starts
        FROM events
    ), numbered AS (
        SELECT *, sum(starts) OVER (PARTITION BY customer ORDER BY day) AS session
        FROM marked
    ), sessions AS (
        SELECT customer, count(*) AS events, sum(amount) AS spent, max(day) - min(day) AS days,
            count(*) FILTER (WHERE channel LIKE '%air') AS by_air
        FROM numbered
        GROUP BY customer, session
    )
    SELECT customer, count(*) AS sessions, max(events) AS most_events, max(days) AS longest_days, sum(spent) AS spent,
        CAST(sum(by_air) AS BIGINT) AS by_air
    FROM sessions
    GROUP BY customer
) TO 'customer_sessions/';
