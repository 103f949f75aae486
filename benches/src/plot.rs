//! Draws CPU per request as an SVG dot plot. Peers differ a hundredfold, so the scale is logarithmic.

use std::fmt::Write;

use anyhow::{Context, Result};

use crate::proxies::Results;

const WIDTH: f64 = 760.0;
/// Where the scale starts and ends, with names to its left and room for a figure to its right.
const LEFT: f64 = 230.0;
const RIGHT: f64 = 690.0;
const TOP: f64 = 40.0;
const ROW: f64 = 18.0;

pub fn cpu(results: &[Results]) -> Result<String> {
    let figures = || results.iter().flat_map(|results| &results.rows).filter_map(figure);
    let min = figures().reduce(f64::min).context("--plot needs a workload that measures CPU")?;
    let (first, last) = (min.log10().floor(), figures().fold(min, f64::max).log10().floor() + 1.0);
    let x = |micros: f64| (LEFT + (RIGHT - LEFT) * (micros.log10() - first) / (last - first)).round();

    let (mut marks, mut y) = (String::new(), TOP);
    for Results { workload, rows } in results {
        writeln!(marks, r#"<text x="12" y="{}" font-weight="bold">{workload}</text>"#, y + ROW)?;
        for (peer, micros) in rows.iter().filter_map(|row| Some((row.peer, figure(row)?))) {
            y += ROW;
            let (x, colour) = (x(micros), if peer.starts_with("orkas") { "#0b62c4" } else { "#666" });
            writeln!(marks, r#"<g fill="{colour}" transform="translate(0 {y})">"#)?;
            writeln!(marks, r#"<text x="{}" text-anchor="end">{peer}</text>"#, LEFT - 12.0)?;
            writeln!(
                marks,
                r#"<circle cx="{x}" cy="-4" r="4"/><text x="{}">{}</text></g>"#,
                x + 9.0,
                time(micros)
            )?;
        }
        y += ROW / 2.0;
    }

    let mut svg = String::new();
    let (height, style) = (y + ROW * 1.5, r#"font-family="sans-serif" font-size="12""#);
    writeln!(svg, r#"<svg xmlns="http://www.w3.org/2000/svg" width="{WIDTH}" height="{height}" {style}>"#)?;
    writeln!(svg, r#"<rect width="100%" height="100%" fill="white"/>"#)?;
    writeln!(
        svg,
        r#"<text x="12" y="24" font-size="14">CPU time per request (log scale; less is better)</text>"#
    )?;
    for micros in (first as i32..=last as i32).map(|power| 10f64.powi(power)) {
        let x = x(micros);
        writeln!(svg, r#"<path d="M{x} {TOP}V{y}" stroke="gainsboro"/>"#)?;
        writeln!(svg, r#"<text x="{x}" y="{}" text-anchor="middle">{}</text>"#, y + ROW, time(micros))?;
    }
    Ok(svg + &marks + "</svg>\n")
}

/// A run too short for the system's CPU clock reads as zero, which has no place on this scale.
fn figure(row: &crate::report::Row) -> Option<f64> {
    row.cpu().filter(|micros| *micros > 0.0)
}

fn time(micros: f64) -> String {
    if micros < 1e3 { format!("{micros:.0} µs") } else { format!("{} ms", (micros / 100.0).round() / 10.0) }
}
