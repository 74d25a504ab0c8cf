// Reports the names of the sections that are in the viewport. `data` is the list last reported.
export default function ({ parentElement, data, setStateValue }) {
  const root = parentElement.host.closest(".st-key-lazy_sections");
  const getName = (section) => section.className.match(/st-key-section_(\w+)/)[1];
  const visible = new Set(data);
  let reported = String(data);
  const intersections = new IntersectionObserver(
    (entries) => {
      for (const { target, isIntersecting } of entries) {
        visible[isIntersecting ? "add" : "delete"](getName(target));
      }
      const names = [...visible].sort();
      if (String(names) !== reported) setStateValue("visible", names);
      reported = String(names);
    },
    // A section of which only the top edge shows does not count.
    { rootMargin: "0px 0px -110px 0px" },
  );
  const observeSections = () =>
    root.querySelectorAll('[class*="st-key-section_"]').forEach((each) => intersections.observe(each));
  // Sections are mounted after this component.
  const mutations = new MutationObserver(observeSections);
  mutations.observe(root, { childList: true, subtree: true });
  observeSections();
  parentElement.disconnectObservers?.();
  return (parentElement.disconnectObservers = () => {
    intersections.disconnect();
    mutations.disconnect();
  });
}
