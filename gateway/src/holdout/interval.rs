//! 95% confidence intervals for a mean, and for the difference of two.
//!
//! A few long conversations cost far more than the rest, and Student's interval alone is then too short on that
//! side. So each end is the further of Student's and the one from Hall's transformation, which corrects for skew.

/// Below this, a sample says too little about its own spread.
pub const MIN_SAMPLE_SIZE: usize = 30;
const NORMAL_QUANTILE: f64 = 1.96;

#[derive(Clone, Copy, Debug)]
pub struct Estimate {
    pub mean: f64,
    /// This and `third_moment` are of the estimate, and not of one value.
    variance: f64,
    third_moment: f64,
    /// For a difference, the size of the smaller sample.
    size: usize,
}

impl Estimate {
    pub fn of(values: &[f64]) -> Option<Self> {
        let n = values.len() as f64;
        let mean = values.iter().sum::<f64>() / n;
        let sum_of = |power| values.iter().map(|value| (value - mean).powi(power)).sum::<f64>();
        let (variance, third_moment) = (sum_of(2) / (n * (n - 1.0)), sum_of(3) / (n * (n - 1.0) * (n - 2.0)));
        (!values.is_empty()).then_some(Self { mean, variance, third_moment, size: values.len() })
    }

    pub fn minus(self, other: Self) -> Self {
        Self {
            mean: self.mean - other.mean,
            variance: self.variance + other.variance,
            third_moment: self.third_moment - other.third_moment,
            size: self.size.min(other.size),
        }
    }

    /// `None` if there are too few values.
    pub fn interval(self) -> Option<[f64; 2]> {
        if self.size < MIN_SAMPLE_SIZE {
            return None;
        }
        let error = self.variance.sqrt();
        // Student's quantile, by the first term of its series.
        let student =
            NORMAL_QUANTILE + (NORMAL_QUANTILE.powi(3) + NORMAL_QUANTILE) / (4 * (self.size - 1)) as f64;
        let skew = self.third_moment / error.powi(3);
        let hall = |quantile: f64| match skew.abs() > 1e-6 {
            true => 3.0 / skew * ((1.0 + skew * (quantile - skew / 6.0)).cbrt() - 1.0),
            false => quantile,
        };
        Some([
            self.mean - error * hall(student).max(student),
            self.mean - error * hall(-student).min(-student),
        ])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How often the intervals for the held-out mean, and for the difference, hold the truth. Costs are
    /// log-normal with a mean of 1, and the compressed group is three times as large and costs `ratio` as much.
    fn coverage(spread: f64, held_out: usize, ratio: f64) -> [f64; 2] {
        const TRIALS: usize = 2000;
        let mut random = fastrand::Rng::with_seed(14);
        let mut estimate = |size: usize, scale: f64| {
            let cost = |_| {
                let normal =
                    (-2.0 * (1.0 - random.f64()).ln()).sqrt() * (std::f64::consts::TAU * random.f64()).cos();
                scale * (spread * normal - spread * spread / 2.0).exp()
            };
            Estimate::of(&(0..size).map(cost).collect::<Vec<_>>()).unwrap()
        };
        let mut hits = [0; 2];
        for _ in 0..TRIALS {
            let (control, compressed) = (estimate(held_out, 1.0), estimate(3 * held_out, ratio));
            for (hits, (estimate, truth)) in
                hits.iter_mut().zip([(control, 1.0), (compressed.minus(control), ratio - 1.0)])
            {
                let [low, high] = estimate.interval().unwrap();
                *hits += usize::from(low <= truth && truth <= high);
            }
        }
        hits.map(|hits| hits as f64 / TRIALS as f64)
    }

    #[test]
    fn intervals_hold_the_truth_about_as_often_as_they_claim() {
        for (spread, held_out, ratio, min_coverage) in [
            (0.3, MIN_SAMPLE_SIZE, 0.6, 0.935),
            (1.0, MIN_SAMPLE_SIZE, 0.6, 0.92),
            (1.0, MIN_SAMPLE_SIZE, 1.0, 0.9),
            (1.0, 200, 0.6, 0.935),
            (1.5, MIN_SAMPLE_SIZE, 0.6, 0.86),
            (1.5, 200, 0.6, 0.92),
        ] {
            let covered = coverage(spread, held_out, ratio);
            println!("spread {spread}, {held_out} held out, ratio {ratio}: {covered:?}");
            assert!(covered.iter().all(|share| (min_coverage..0.975).contains(share)), "{covered:?}");
        }
    }

    #[test]
    fn too_few_values_have_no_interval_and_equal_ones_have_a_point() {
        assert_eq!(Estimate::of(&[2.0; MIN_SAMPLE_SIZE - 1]).unwrap().interval(), None);
        assert_eq!(Estimate::of(&[2.0; MIN_SAMPLE_SIZE]).unwrap().interval(), Some([2.0, 2.0]));
    }
}
