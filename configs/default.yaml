minutes: 100
