SELECT l_shipmode, l_shipinstruct, l_returnflag, sum(l_quantity) AS quantity, max(l_receiptdate) AS latest
FROM lineitem GROUP BY CUBE (l_shipmode, l_shipinstruct, l_returnflag) ORDER BY 1 NULLS LAST, 2 NULLS LAST, 3 NULLS LAST;
