"""Writes the tables that the queries in sql/events read: a site's log of events, with its users and campaigns.

Ids are skewed, and some are sparse. Every value is a hash of its row's number, so the tables are always the same.
"""

import argparse
from pathlib import Path

import duckdb

DAYS = 90
FILES = 4

# A number from 0 up to 1, which is unrelated for each `salt`.
MACROS = """
CREATE MACRO uniform(i, salt) AS (hash(hash(i) // 3 + salt) % 1000000007) / 1000000007;
CREATE MACRO skewed(i, salt, n, steepness) AS floor(n * pow(uniform(i, salt), steepness))::BIGINT;
CREATE MACRO sparse(i) AS (hash(i) >> 2)::BIGINT;
CREATE MACRO pick(choices, i, salt) AS choices[1 + skewed(i, salt, len(choices), 2)];
"""

EVENTS = """
SELECT i AS event_id,
    TIMESTAMP '2025-01-01' + to_microseconds(((i + 50 * uniform(i, 1)) * {micros} / {rows})::BIGINT) AS ts,
    sparse(visitor) AS user_id,
    sparse(visitor * 1000 + i * {days} // {rows} // 3 + {rows}) AS session_id,
    pick(['view', 'click', 'scroll', 'search', 'add_to_cart', 'share', 'purchase', 'refund'], i, 3) AS kind,
    'https://shop.example/' || pick(['catalogue', 'blog', 'help', 'offers', 'account'], page, 4)
        || '/' || substr(md5(page::VARCHAR), 1, 6 + (page % 20)::INT) || '?item=' || page AS url,
    CASE WHEN uniform(i, 5) < 0.7 THEN 'https://www.site' || skewed(i, 6, 3000, 4) || '.example/' END AS referrer,
    'country ' || skewed(visitor, 7, 60, 3) AS country,
    pick(['phone', 'laptop', 'tablet', 'television'], i, 8) AS device,
    skewed(i, 9, 200000, 2)::INT AS product_id,
    CASE WHEN uniform(i, 10) < 0.9 THEN round(exp(6 * uniform(i, 11)), 2) END AS amount,
    -300 * ln(1 - uniform(i, 12)) AS latency
FROM (
    SELECT i, skewed(i, 2, {users}, 3) AS visitor, skewed(i, 13, {rows} // 10, 4) AS page
    FROM range({first}, {last}) AS t (i)
)
"""

USERS = """
SELECT sparse(i) AS user_id, 'user-' || substr(md5(i::VARCHAR), 1, 12) || '@mail.example' AS email,
    pick(['free', 'trial', 'plus', 'team', 'enterprise'], i, 20) AS plan, (18 + skewed(i, 21, 60, 2))::INT AS age,
    DATE '2020-01-01' + skewed(i, 22, 1800, 1)::INT AS joined
FROM range({users}) AS t (i)
"""

CAMPAIGNS = """
SELECT i::INT AS campaign_id, 'country ' || i % 60 AS country, starts,
    starts + to_minutes(10 + skewed(i, 31, 600, 3)) AS ends
FROM (SELECT i, TIMESTAMP '2025-01-01' + to_minutes(skewed(i, 30, {days} * 1440, 1)) AS starts FROM range(1000) t (i))
"""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rows", type=int, default=20_000_000, help="of the log; default: 20 million")
    parser.add_argument("--codec", choices=["zstd", "snappy"], default="zstd")
    args = parser.parse_args()
    database = duckdb.connect()
    database.execute(MACROS)
    sizes = {"rows": args.rows, "users": args.rows // 20, "days": DAYS, "micros": f"{DAYS * 86_400e6}::DOUBLE"}

    def write(table: str, part: int, query: str, **bounds: int) -> None:
        file = args.folder / table / f"part-{part}.parquet"
        file.parent.mkdir(parents=True, exist_ok=True)
        database.sql(query.format(**sizes, **bounds)).write_parquet(str(file), compression=args.codec)

    for part in range(FILES):
        write("events", part, EVENTS, first=args.rows * part // FILES, last=args.rows * (part + 1) // FILES)
    write("users", 0, USERS)
    write("campaigns", 0, CAMPAIGNS)


if __name__ == "__main__":
    main()
