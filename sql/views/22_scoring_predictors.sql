-- One row per predictor of an analysis: how covariates and precision move its shapes.
select analysis, generate_subscripts(predictors, 1) - 1 as predictor_id, unnest(predictors) as predictor
from (
    select analysis, from_json(
        model -> 'predictors',
        '[{"pivot": "double", "keeps_strength": "boolean", "terms": ["varchar"],
           "trend": {"low": "double", "high": "double", "knots": ["double"]},
           "centre": ["double"], "plugin": ["double"],
           "location": {"coefficients": ["double"], "covariance": [["double"]]},
           "scale": {"coefficients": ["double"], "covariance": [["double"]]}}]'
    ) as predictors
    from main.scorers
)
