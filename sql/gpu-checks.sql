-- What `swathe doctor --check-gpu` compares on the GPU and the CPU, besides TPC-H. The first query makes the table
-- `samples`. Each check must run with no fallback, unless its line names the one that it must have; one marked
-- `split` gets very little device memory. A check's key columns come before its floats.
SELECT
    value AS id,
    CASE WHEN value % 11 > 0 THEN CAST(value % 7 - 3 AS TINYINT) END AS tiny,
    CASE WHEN value % 13 > 0 THEN CAST(value * 7919 % 2001 - 1000 AS INT) END AS small,
    CASE value % 17 WHEN 0 THEN NULL WHEN 1 THEN 9223372036854775807 WHEN 2 THEN -9223372036854775807
        ELSE value * 2654435761 % 1000000007 - 500000000 END AS big,
    CAST(value * 40503 % 4294967295 AS INT UNSIGNED) AS unsigned,
    CASE WHEN value % 19 > 0 THEN value % 1000 / 7.0 END AS amount,
    CAST(CASE value % 9 WHEN 0 THEN NULL WHEN 1 THEN 'NaN' WHEN 2 THEN '-0.0' WHEN 3 THEN '0.0' WHEN 4 THEN 'inf'
        WHEN 5 THEN '-inf' WHEN 6 THEN '1e-310' ELSE CAST(value % 5 AS VARCHAR) END AS DOUBLE) AS odd,
    CAST(value % 1001 / 3.0 AS FLOAT) AS single,
    CASE WHEN value % 23 > 0 THEN CAST(value * 104729 % 2000001 / 100.0 - 10000 AS DECIMAL(15, 2)) END AS price,
    CAST(value % 9973 - 5000 AS DECIMAL(10, 0)) * CAST('12345678901234567890.1234' AS DECIMAL(24, 4)) AS huge,
    CASE WHEN value % 29 > 0 THEN CAST(CAST(value % 3000 + 17000 AS INT) AS DATE) END AS day,
    CASE WHEN value % 31 > 0 THEN value % 3 = 0 END AS flag,
    CASE value % 6 WHEN 0 THEN NULL WHEN 1 THEN '' WHEN 2 THEN 'a' WHEN 3 THEN 'twelve bytes' ELSE 'žluť' END AS tag,
    to_timestamp(value * 86413 % 4000000000 - 1000000000) AS moment,
    'longer than twelve bytes ' || CAST(value % 3 AS VARCHAR) AS sentence
FROM range($rows)

-- check filter
SELECT id, sentence FROM samples WHERE (small > 990 OR tiny IS NULL) AND NOT flag AND day >= DATE '2020-01-01'

-- check three-valued logic
SELECT id, flag AND small > 0 AS a, flag OR small > 0 AS b, tiny IS DISTINCT FROM small AS c,
    small IN (1, 2, 3, 4, NULL) AS d, tag IN ('a', '', 'žluť', 'x') AS e, sentence = 'a' AS f
FROM samples

-- check integer arithmetic
SELECT id, big / 2 + small AS a, big / 1000 * small AS b, -big AS c, big / 7 AS d, small % 5 AS e, tiny * tiny AS f,
    unsigned / 2 + unsigned / 2 AS g
FROM samples

-- check float arithmetic
SELECT id, amount * amount + amount AS a, amount / odd AS b, amount % 3 AS c, single * single - single AS d,
    odd > 2 AS e, odd = 0 AS f, odd / odd > 9 AS g
FROM samples

-- check decimal arithmetic
SELECT id, price * price AS a, huge + price AS b, price / 7 AS c, huge % 1000003 AS d, -huge AS e FROM samples

-- check casts
SELECT id, CAST(price AS INT) AS a, CAST(price AS DECIMAL(10, 1)) AS b, CAST(amount AS DECIMAL(12, 3)) AS c,
    CAST(small AS SMALLINT) AS d, CAST(flag AS INT) AS e, CAST(huge AS DOUBLE) AS f, CAST(big AS FLOAT) AS g
FROM samples

-- check guarded division
SELECT id, CASE WHEN tiny <> 0 THEN small / tiny END AS a, coalesce(tag, 'none') AS b FROM samples

-- check one group
SELECT count(*), count(big), sum(big / 2), sum(price), sum(huge), min(day), max(price), min(odd), max(odd), avg(price),
    avg(huge), sum(amount), avg(small)
FROM samples

-- check few groups
SELECT tag, flag, count(*), sum(price), min(big), max(unsigned), count(*) FILTER (WHERE small > 0), max(single),
    avg(amount)
FROM samples WHERE id % 4 > 0 GROUP BY tag, flag

-- check float keys
SELECT odd, count(*) FROM samples GROUP BY odd

-- check thousands of groups
SELECT day, tiny, count(*), sum(huge), max(small) FROM samples GROUP BY day, tiny

-- check a group for each row
SELECT id, price, count(*), sum(small) FROM samples GROUP BY id, price

-- check distinct rows
SELECT DISTINCT tag, tiny, huge FROM samples

-- check no rows
SELECT count(*), sum(price), min(amount) FROM samples WHERE id + small < -5000

-- check out of device memory: split
SELECT tiny, sum(price), sum(big / 1000000) FROM samples WHERE id < 100000 GROUP BY tiny

-- check long keys and wide extremes
SELECT sentence, tiny, max(huge), min(huge), min(tag), max(sentence) FROM samples GROUP BY sentence, tiny

-- check distinct aggregates and variance
SELECT tiny, count(DISTINCT small), sum(DISTINCT price), count(DISTINCT tag) FILTER (WHERE flag), stddev(amount),
    var_pop(small)
FROM samples GROUP BY tiny

-- check locked states with no keys
SELECT stddev(amount), var_pop(small), min(sentence), max(tag), max(huge) FROM samples

-- check text
SELECT id, tag LIKE '_lu%' AS a, sentence NOT LIKE '%twelve%1' AS b, substr(sentence, id % 9 - 3, 15) AS c, length(tag) AS d,
    starts_with(sentence, tag) AS e, tag < sentence AS f, nullif(tag, 'a') AS g
FROM samples WHERE small IN (1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25)

-- check calendar
SELECT id, extract(year FROM day) AS a, extract(week FROM moment) AS b, extract(minute FROM moment) AS c,
    date_trunc('quarter', moment) AS d, day + INTERVAL '13 months' AS e, CAST(moment AS DATE) - day AS f
FROM samples WHERE id % 10 = 0

-- check maths
SELECT id, abs(small) AS a, round(price, 1) AS b, floor(amount) AS c, sqrt(amount) AS d, exp(amount) AS e,
    ln(amount) AS f, power(amount, 1.5) AS g, sin(amount) AS h, TRY_CAST(big AS INT) AS i
FROM samples WHERE id % 10 = 0

-- check inner join with duplicates
SELECT a.id, b.id AS other, b.sentence
FROM samples a JOIN (SELECT * FROM samples WHERE id < 5000) b ON a.small = b.small AND a.tag = b.tag AND a.id > b.id

-- check full join
SELECT a.id, b.id AS other FROM samples a FULL JOIN (SELECT * FROM samples WHERE flag) b ON a.id = b.id + 7

-- check semi, anti and mark joins
SELECT id FROM samples a
WHERE EXISTS (SELECT 1 FROM samples b WHERE b.tiny = a.tiny AND b.flag AND b.id < 20)
    AND NOT EXISTS (SELECT 1 FROM samples b WHERE b.id = a.small AND b.day < a.day)
    AND (flag OR EXISTS (SELECT 1 FROM samples b WHERE b.price = a.price AND b.id % 5 = 0))

-- check NOT IN
SELECT count(*) FROM samples WHERE small NOT IN (SELECT tiny FROM samples WHERE tiny > -2 AND id < 100)

-- check sort
SELECT id, sentence FROM samples ORDER BY tag DESC, odd NULLS FIRST, huge, id

-- check top-k
SELECT id, price FROM samples ORDER BY price DESC NULLS LAST, id LIMIT 1500 OFFSET 10

-- check windows
SELECT id, rank() OVER peers AS a, count(price) OVER peers AS b, lag(sentence, 2) OVER ordered AS c,
    last_value(day) IGNORE NULLS OVER ordered AS d, sum(price) OVER (ordered ROWS BETWEEN 30 PRECEDING AND 2 FOLLOWING) AS e,
    max(tag) OVER (peers RANGE BETWEEN 5 PRECEDING AND CURRENT ROW) AS f
FROM samples WHERE id % 10 = 0
WINDOW peers AS (PARTITION BY tiny ORDER BY small), ordered AS (PARTITION BY tiny ORDER BY small, id)
ORDER BY id

-- check grouping sets
SELECT tiny, tag, grouping(tiny, tag) AS g, count(*) AS n, sum(price) AS total, count(DISTINCT day) AS days
FROM samples GROUP BY CUBE (tiny, tag)

-- check quantiles
SELECT tag, median(price) AS a, percentile_cont(0.9) WITHIN GROUP (ORDER BY amount) AS b
FROM samples WHERE id % 10 = 0 GROUP BY tag ORDER BY tag

-- check new text
SELECT id, upper(tag || sentence) AS a, replace(concat(sentence, tag), 'e', 'ě') AS b, split_part(sentence, ' ', -2) AS c,
    trim(BOTH 'l0' FROM sentence) AS d, strpos(sentence, 'tw') AS e, tag ILIKE 'ŽL%' AS f, md5(tag) AS g,
    TRY_CAST(CAST(price AS VARCHAR) AS DOUBLE) AS h, CAST(CAST(day AS VARCHAR) AS DATE) AS i
FROM samples WHERE id % 10 = 0

-- check hashes
SELECT id, hash_bucket(sentence, 1000) AS a, hash_cross(huge, odd, moment, tag, 99991) AS b, hash_draw(big, 7) AS c
FROM samples WHERE id % 10 = 0

-- check a join and an aggregation through the host: split
SELECT count(*) AS n, sum(m) AS total FROM (
    SELECT a.id, max(b.small) AS m FROM samples a JOIN samples b ON a.id = b.id + 1 WHERE a.id < 50000 GROUP BY a.id)

-- check a sort through the host: split
SELECT id, sentence FROM samples WHERE id < 50000 ORDER BY price DESC, id

-- check an operator between islands: falls back, gcd
SELECT sum(id) FROM (SELECT id + 1 AS id FROM samples WHERE id % 10 = 0 ORDER BY id LIMIT 5000) WHERE gcd(id, 6) > 1
