//! Numbers as messages give them.

/// Formats a number with commas between the thousands.
pub fn count(number: u64) -> String {
    if number < 1000 {
        return number.to_string();
    }
    format!("{},{:03}", count(number / 1000), number % 1000)
}

/// A number with the words that agree with it, such as `1 day waits` or `2 days wait`.
pub fn counted(number: u64, singular: &str, plural: &str) -> String {
    let words = if number == 1 { singular } else { plural };
    format!("{} {words}", count(number))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_one_takes_the_singular() {
        let texts = [0, 1, 2, 1001].map(|number| counted(number, "point", "points"));
        assert_eq!(texts, ["0 points", "1 point", "2 points", "1,001 points"]);
    }
}
