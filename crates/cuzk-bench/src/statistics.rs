//! What a few timings say, and how surely.

use statrs::distribution::{ContinuousCDF, StudentsT};
use statrs::statistics::Statistics;

/// The median and the range of some values.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Spread {
    pub(crate) median: f64,
    pub(crate) min: f64,
    pub(crate) max: f64,
}

impl Spread {
    pub(crate) fn of(values: impl IntoIterator<Item = f64>) -> Option<Self> {
        let mut values = Vec::from_iter(values);
        values.sort_by(f64::total_cmp);
        let (min, max, count) = (*values.first()?, *values.last()?, values.len());
        Some(Self { median: (values[(count - 1) / 2] + values[count / 2]) / 2.0, min, max })
    }

    pub(crate) fn overlaps(self, other: Self) -> bool {
        self.min <= other.max && other.min <= self.max
    }
}

/// The geometric mean of the ratios of some pairs, with its 95% confidence interval.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Ratio {
    pub(crate) mean: f64,
    pub(crate) low: f64,
    pub(crate) high: f64,
}

impl Ratio {
    /// Student's t on the logarithms, so that a drift which both of a pair share cancels. It takes two pairs.
    pub(crate) fn of(ratios: impl Iterator<Item = f64>) -> Option<Self> {
        let logs = Vec::from_iter(ratios.map(f64::ln));
        let (count, mean) = (logs.len() as f64, logs.iter().mean());
        let margin = StudentsT::new(0.0, 1.0, count - 1.0).ok()?.inverse_cdf(0.975)
            * logs.iter().std_dev()
            / count.sqrt();
        Some(Self { mean: mean.exp(), low: (mean - margin).exp(), high: (mean + margin).exp() })
    }

    pub(crate) fn is_noise(self) -> bool {
        (self.low..=self.high).contains(&1.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_interval_is_students_and_one_that_holds_1_is_noise() {
        // The logarithms have mean 0.2 and deviation 0.1, and t is 4.303 for two degrees of freedom.
        let ratio = Ratio::of([0.1, 0.2, 0.3].into_iter().map(f64::exp)).unwrap();
        assert!((ratio.mean.ln() - 0.2).abs() < 1e-9 && (ratio.high.ln() - 0.4484).abs() < 1e-4);
        assert!(ratio.is_noise() && !Ratio::of([1.10, 1.11, 1.12].into_iter()).unwrap().is_noise());
        assert!(Ratio::of([2.0].into_iter()).is_none());
    }

    #[test]
    fn the_median_of_an_even_number_is_between_the_middle_two() {
        assert_eq!(
            Spread::of([9.0, 1.0, 2.0, 4.0]),
            Some(Spread { median: 3.0, min: 1.0, max: 9.0 })
        );
    }
}
