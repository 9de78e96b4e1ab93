// Starts the viewer in a page that has its recording inside it.

import { byId } from "./dom.js";
import { Viewer } from "./viewer.js";

new Viewer().open(JSON.parse(byId("recording").textContent));
