apiVersion: v2
name: calibwatch
description: Measures the calibration of production models, flags drift, refits and serves the map.
type: application
version: 0.2.0
appVersion: "0.2.0"
