CREATE TABLE products AS SELECT n AS id, 'Product ' || n AS name, n * 7 % 5000 AS cents FROM generate_series(1, 300) n;
CREATE TABLE orders AS SELECT n AS id FROM generate_series(1, 200) n;
CREATE TABLE items AS SELECT n AS id, n % 200 + 1 AS order_id, n % 300 + 1 AS product_id FROM generate_series(1, 600) n;
ALTER TABLE products ADD PRIMARY KEY (id);
ALTER TABLE orders ADD PRIMARY KEY (id);
ALTER TABLE items ADD PRIMARY KEY (id);
CREATE INDEX ON items (order_id);
