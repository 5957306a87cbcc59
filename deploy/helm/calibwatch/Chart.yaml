apiVersion: v2
name: calibwatch
description: Measures the calibration of production models, flags drift, refits and serves the map.
type: application
version: 0.1.0
appVersion: "0.1.0"
