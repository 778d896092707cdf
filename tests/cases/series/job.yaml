inputs: views-${DAY}.csv
input_fields:
  - {input_name: id, input_type: INT64}
  - {input_name: time, input_type: TIME, timezone: Asia/Tokyo}
  - {input_name: user}
  - {input_name: item, input_type: INT64}
  - {input_name: channel}
  - {input_name: price, input_type: DOUBLE, default_val: 1}
  - {input_name: rating, input_type: INT64}
time: time
keep_state: true
tables:
  clicks:
    inputs: clicks-${DAY}.csv
    input_fields: [{input_name: id, input_type: INT64}, {input_name: time, input_type: TIME, timezone: Asia/Tokyo}]
    time: time
  items:
    inputs: items.csv
    input_fields: [{input_name: item, input_type: INT64}, {input_name: genre}]
tasks:
  clicked: {events: {table: clicks, by: id, within: 3h}}
  rating: {at_least: 4}
joins:
  - {table: items, by: item, fields: genre}
  - by: user
    delay: 0s
    aggregates:
      history: {op: last, of: item, length: 3}
      spent: {op: sum, of: price, window: 30h, where: {field: channel, value: app}}
      likes: {op: sum, of: rating}
  - {by: item, aggregates: {rate: {op: mean, of: clicked}}}
key_fields: [id]
splits: {key: [user], fractions: {train: 0.7, test: 0.3}}
preprocess:
  features:
    user: [{hash: {buckets: 50}}]
    item: [{vocabulary: {capacity: 40}}]
    history: [{vocabulary: {of: item}}, {sequence: {length: 3}}]
    genre: [vocabulary]
    price: [log1p, z_score]
    hour: {from: time, operations: [{calendar: {part: hour}}]}
  drop_features: [time, channel]
output: {layout: columnar}
