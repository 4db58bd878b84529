data:
  path: january.csv
  columns:
    observations: [clogging, turbidity, demand, air_temperature]
    action: mode
    reward: profit
    episode: filter
    time: time
