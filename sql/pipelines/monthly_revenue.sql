-- Revenue by customer nation and month, in one folder for each year. It reads the TPC-H tables in --data.
COPY (
    SELECT
        n_name AS nation,
        extract(month FROM o_orderdate) AS month,
        sum(l_extendedprice * (1 - l_discount)) AS revenue,
        count(*) AS items,
        extract(year FROM o_orderdate) AS year
    FROM customer
    JOIN orders ON o_custkey = c_custkey
    JOIN lineitem ON l_orderkey = o_orderkey
    JOIN nation ON n_nationkey = c_nationkey
    WHERE l_returnflag <> 'R'
    GROUP BY nation, year, month
) TO 'monthly_revenue/' STORED AS PARQUET PARTITIONED BY (year);
